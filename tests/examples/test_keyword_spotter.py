from tests.support.boards import require_tools
from tests.support.tools import require_module
from tinsmith.targets.cpu import CORTEX_M4


def test_the_spotter_hears_each_word_of_a_recording_on_the_m4():
    require_tools(CORTEX_M4)
    require_module("soundfile")
    from examples.keyword_spotter import GLIDES, main

    program, heard = main([])
    assert heard == list(GLIDES)
    assert "QEMU" in program.report.checked_on and program.report.warning is None
