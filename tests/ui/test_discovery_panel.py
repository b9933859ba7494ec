from canfuse_ui.bus.panel import BusPanel
from tests.discovery import cars


def test_signals_are_found_plotted_saved_and_applied(user, tmp_path):
    motion = cars.create_motion(0)
    review = user.open_drive(cars.import_car(tmp_path / "car", motion, motion))
    review.show_panel("Bus")
    bus_panel = review.findChild(BusPanel)
    user.wait_until(lambda: bus_panel.view)
    panel = bus_panel.discovery
    bus_panel.view.detail_tabs.setCurrentWidget(panel)
    assert not panel.apply_button.isVisible()

    user.click_widget(panel.find_button)
    user.wait_until(lambda: panel.report)
    user.wait_until_idle()
    assert [panel.table.item(row, 0).text() for row in (0, 1)] == ["Speed", "Steering angle"]
    user.click_row(panel.table, 1)
    reference, field = (item.getData()[1] for item in panel.plot.listDataItems())
    assert len(reference) == len(field)
    assert field.max() > 250

    panel.save_signals(tmp_path)
    user.click_widget(panel.apply_button)
    user.wait_until_idle()
    assert (tmp_path / "drive-vehicle" / "discovered.dbc").is_file()
    assert "steering_deg" in panel.session.drive.catalog.vehicle.scale_sources
