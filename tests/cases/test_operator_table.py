from docs import operators


def test_the_page_is_current():
    assert operators.PAGE.read_text() == operators.page(), "run python -m docs.operators"
