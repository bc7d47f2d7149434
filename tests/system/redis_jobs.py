"""What the Redis tests share."""

REQUESTS = "toolq:requests"
REPLIES = "toolq:replies"


def runs_begun(client):
    """For each pending request, oldest first."""
    return [entry["times_delivered"] - 1 for entry in client.pending()]


def consumers(redis):
    return [consumer["name"].decode() for consumer in redis.db.xinfo_consumers(REQUESTS, "toolq")]


def redis_ms(redis):
    seconds, microseconds = redis.db.time()
    return seconds * 1000 + microseconds // 1000
