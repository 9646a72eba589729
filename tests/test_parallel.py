import threading

import pytest

from extractors.parallel import ordered_map, worker_count


def test_results_and_errors_come_in_order():
    def items():
        yield from (4, 2, 1)
        raise KeyError

    found = []
    with pytest.raises(KeyError):
        found.extend(ordered_map(lambda item: 4 // item, items()))
    assert found == [1, 2, 4]


def test_a_map_inside_a_map_has_its_own_threads():
    assert list(ordered_map(lambda n: sum(ordered_map(abs, range(-n, 0), 1)), range(5), 1)) == [0, 1, 3, 6, 10]


def test_one_map_after_another_uses_the_same_thread():
    first, second = (list(ordered_map(lambda _: threading.current_thread(), [0], 1)) for _ in range(2))
    assert first == second


def test_closing_waits_for_work_that_has_begun():
    begun, go_on, ended = threading.Event(), threading.Event(), []

    def work(item):
        if item == 1:
            begun.set()
            go_on.wait(0.2)
        ended.append(item)

    results = ordered_map(work, range(2), 1)
    next(results)
    begun.wait()
    results.close()
    assert ended == [0, 1]


def test_stages_that_one_thread_drives_share_their_threads():
    def stage(threads):
        return {*threads, threading.current_thread()}

    used = set().union(*ordered_map(stage, ordered_map(stage, [()] * 50)))
    assert len(used) <= worker_count()
    assert list(ordered_map(lambda n: sum(ordered_map(abs, range(-n, 0))), range(5))) == [0, 1, 3, 6, 10]
