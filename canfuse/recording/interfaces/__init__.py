"""CAN interfaces: SocketCAN, python-can adapters, ELM327 and virtual buses."""
