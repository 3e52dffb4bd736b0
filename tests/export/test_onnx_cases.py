from tests.export.conformance import PAGE, page, run_all


def test_no_node_case_is_wrong_and_the_docs_give_the_counts():
    results = run_all()
    assert [case for outcomes in results.values() for case in outcomes["wrong"]] == []
    assert PAGE.read_text() == page(results), "run `make docs`"
