from tests.benchmarks.follow import follow


def test_the_follow_benchmark_accounts_for_every_message():
    rows = follow(["redis-streams", "sse", "websocket"], seconds=1, rate=5, part_seconds=0.2)
    assert [(source, int(sent) >= 10, missing, repeated) for source, sent, missing, repeated, *_ in rows] == [
        ("redis-streams", True, 0, 0),
        ("sse", True, 0, 0),
        ("websocket", True, 0, 0),
    ]
