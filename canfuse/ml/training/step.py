"""One optimiser step, with DistributedDataParallel under torchrun or a CUDA graph on one GPU."""

import logging

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from canfuse.ml.spec import Recipe
from canfuse.ml.training.cuda_graph import StepGraph, run_without_synchronization
from canfuse.ml.training.devices import enable_mixed_precision, get_rank_and_world_size
from canfuse.ml.training.task import TrainingTask

_MAX_GRADIENT_NORM = 2.0
_GRAPH_WARMUP_STEPS = 3  # Kernel selection and optimiser state allocation precede the capture.
_MAX_GRAPH_GRADIENT_ERROR = 0.02  # Relative. Atomic additions in bfloat16 are not reproducible.

_logger = logging.getLogger(__name__)


class TrainingStep:
    """Runs the forward pass, backward pass, gradient clipping and optimiser update.

    Kernel launch overhead dominates a small network's step, so on one GPU the step is captured as a
    CUDA graph and replayed for each batch. A step that cannot be captured, or whose graph gives
    other gradients, runs eagerly.
    """

    def __init__(self, task: TrainingTask, recipe: Recipe) -> None:
        self._parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
        self._device = self._parameters[0].device
        is_distributed, is_cuda = get_rank_and_world_size()[1] > 1, self._device.type == "cuda"
        self._task = DistributedDataParallel(task) if is_distributed else task
        self._is_capturable = is_cuda and task.supports_cuda_graph and not is_distributed
        self.optimiser = _create_optimiser(self._parameters, recipe, capturable=self._is_capturable)
        self._metric_sum, self._epoch_step_count = torch.zeros((), device=self._device), 0
        self._total_step_count = 0
        self._graph: StepGraph | None = None
        if is_cuda:
            torch.cuda.set_device(self._device)
            torch.backends.cudnn.deterministic = True  # Makes a seeded run reproducible.

    def start_epoch(self) -> None:
        self._metric_sum.zero_()
        self._epoch_step_count = 0

    def compute_mean_metric(self) -> float:
        return self._metric_sum.item() / self._epoch_step_count

    @property
    def uses_cuda_graph(self) -> bool:
        """Whether steps are replayed from a graph that has passed its check."""
        return self._graph is not None

    def step(self, batch: tuple[Tensor, ...], learning_rate: float, seed: int) -> None:
        parameter_group = self.optimiser.param_groups[0]
        if self._is_capturable:
            parameter_group["lr"].fill_(learning_rate)
        else:
            parameter_group["lr"] = learning_rate
        if self._is_capturable and self._total_step_count == _GRAPH_WARMUP_STEPS:
            self._graph = self._capture_verified_graph(batch, seed)
        self._seed_generators(seed)
        if self._graph:
            self._graph.replay(batch)
        else:
            self._run_eager_step(*batch)
        self._total_step_count += 1
        self._epoch_step_count += 1

    def _seed_generators(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self._device.type != "cpu":
            torch.get_device_module(self._device).manual_seed(seed)

    def _run_eager_step(self, *batch: Tensor) -> None:
        self.optimiser.zero_grad()
        with enable_mixed_precision(self._device):
            loss, metric = self._task(*batch)
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        self.optimiser.step()
        self._metric_sum += metric.detach()

    def _capture_verified_graph(self, batch: tuple[Tensor, ...], seed: int) -> StepGraph | None:
        """Return the captured step if it gives the eager step's gradients. No state changes."""
        state = [self._metric_sum, *self._task.parameters(), *self._task.buffers()]
        state += [value for entry in self.optimiser.state.values() for value in entry.values()]
        saved_state = [tensor.detach().clone() for tensor in state]

        def restore_state() -> None:
            for tensor, saved_tensor in zip(state, saved_state, strict=True):
                tensor.detach().copy_(saved_tensor)
            self._seed_generators(seed)

        def flatten_gradients() -> Tensor:
            gradients = (parameter.grad for parameter in self._parameters)
            return torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])

        try:
            self._seed_generators(seed)
            run_without_synchronization(self._run_eager_step, batch)
            expected = flatten_gradients()
            graph = StepGraph(self._run_eager_step, batch)
            restore_state()
            graph.replay(batch)
            error = float((flatten_gradients() - expected).norm() / expected.norm())
        except RuntimeError as capture_error:
            _logger.info("The step cannot be captured as a CUDA graph: %s", capture_error)
            return None
        finally:
            restore_state()
        _logger.info("The CUDA graph's gradients have a relative error of %.2g", error)
        return graph if error <= _MAX_GRAPH_GRADIENT_ERROR else None


def _create_optimiser(
    parameters: list[nn.Parameter], recipe: Recipe, *, capturable: bool
) -> torch.optim.Optimizer:
    learning_rate: float | Tensor = recipe.learning_rate
    if capturable:
        learning_rate = torch.tensor(learning_rate, device=parameters[0].device)
    if recipe.optimiser == "rmsprop":  # The defaults of Keras, which the EdgeNet paper used.
        return torch.optim.RMSprop(
            parameters, learning_rate, alpha=0.9, eps=1e-7, capturable=capturable
        )
    optimiser_class = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
    return optimiser_class(parameters, learning_rate, fused=True, capturable=capturable)
