import canfuse


def test_train_page_states_the_trim_for_each_kind(user, drive, home):
    directory = home / "recordings" / "short"
    directory.parent.mkdir(parents=True, exist_ok=True)
    canfuse.trim_drive(drive, end_s=drive.timeline.time_s[299] + 0.01).directory.rename(directory)
    user.window.drives.refresh_entries()
    user.click_tab(user.window.tabs, "Train")
    page = user.window.train
    user.wait_until(lambda: "300 of 900 frames" in page.warnings_label.text())
    assert page.warnings_label.isVisible()
    page.form.arch.setCurrentText("si-chauffeurnet")
    user.wait_until(lambda: "scenes" in page.warnings_label.text())
    assert not page.form.horizon.isEnabled()


def test_train_page_applies_options_to_the_plan_and_its_preview(user, drive, home):
    directory = home / "recordings" / "drive"
    directory.parent.mkdir(parents=True, exist_ok=True)
    drive.directory.rename(directory)
    user.window.drives.refresh_entries()
    user.click_tab(user.window.tabs, "Train")
    page = user.window.train
    user.wait_until(lambda: "motion was chosen" in page.status.text())
    assert page.plots.input_image.image.shape == (96, 160, 3)
    assert "speed_mps" in page.inputs.get_checked_names()
    page.form.options.editors["frames"].setText("one")
    page.form.options.accept()
    user.wait_until(lambda: "Correct Input frames" in page.status.text())
    assert not page.start_button.isEnabled()
    page.form.options.editors["frames"].setText("1")
    page.form.options.accept()
    user.wait_until(lambda: "road was chosen" in page.status.text())
    assert page.plots.input_image.image.shape == (126, 224, 3)
