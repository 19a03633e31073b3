from examples.camera_detector import count_found, main


def test_the_int8_program_finds_each_shape_once_in_a_cameras_bytes(tmp_path):
    program = main(["--export", str(tmp_path / "out")])
    found, given = count_found(program, 50)
    assert found >= 90 and given <= 105
    assert program.report.precision == "int8" and program.report.warning is None
    assert "uint8_t *detector_input_0" in (tmp_path / "out" / "detector.h").read_text()
