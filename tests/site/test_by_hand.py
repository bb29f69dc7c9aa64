from pathlib import Path

from gemma_forge.site import manual_steps, waivers


def test_the_offered_waiver_is_valid_once_its_two_blanks_are_filled():
    offered = manual_steps.by_hand()["installed_OS_is_vendor_supported"].text
    Path("w.yaml").write_text(offered.replace("NAME", "ISSO").replace("YYYY-MM-DD", "2999-01-01"))
    [waiver] = waivers.read(Path("w.yaml"))
    assert "Rocky Linux 9" in str(waiver)
