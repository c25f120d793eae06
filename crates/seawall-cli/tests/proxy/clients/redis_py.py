"""redis-py through the proxy, as it comes and in each protocol."""

import sys

import redis

for options in [{}, {"protocol": 2}, {"protocol": 3, "client_name": "test"}]:
    client = redis.Redis(port=int(sys.argv[1]), password=sys.argv[2] or None, **options)
    assert client.ping() and client.flushdb()
    assert client.mset({"a": 1, "b": 2, "c": 3})
    assert client.mget("a", "none", "c") == [b"1", None, b"3"]
    assert client.hset("hash", "field", "value") == 1
    assert client.hgetall("hash") == {b"field": b"value"}
    assert client.pipeline().incr("{t}a").get("{t}b").execute() == [1, None]
    assert client.pipeline(transaction=False).get("a").get("b").execute() == [b"1", b"2"]
    assert client.register_script("return ARGV[1]")(keys=["a"], args=["x"]) == b"x"
    with client.lock("lock", timeout=5):
        assert client.info()["role"] == "master"
print("done")
