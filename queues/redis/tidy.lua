-- Removes finished requests, old replies, and consumers that are gone.
--
-- Arguments: the lease, and the id below which replies have outlived their lifetime.
-- Returns: how many requests wait for a worker, and how many dead letters there are.
local lease_ms, oldest_reply = tonumber(ARGV[3]), ARGV[4]

local function successor(id)
    local ms, sequence = id:match('(%d+)-(%d+)')
    return #sequence < 14 and ms .. '-' .. (sequence + 1) or id
end

local function earlier(a, b)
    return (not a or is_before(b, a)) and b or a
end

local function length(key)
    return redis.call('TYPE', key).ok == 'stream' and redis.call('XLEN', key) or 0
end

-- Redis 6.2 tells no lag, and later ones not always. What is left then is a bound, which also counts the
-- finished requests that cannot be trimmed yet.
local function unread(info)
    local most = math.max(length(requests) - info.pending, 0)
    if info.lag then
        return math.min(info.lag, most)
    end
    local first = redis.call('XRANGE', requests, successor(info['last-delivered-id']), '+', 'COUNT', 1)
    return #first > 0 and math.max(most, 1) or 0
end

if redis.call('TYPE', replies).ok == 'stream' then
    redis.call('XTRIM', replies, 'MINID', oldest_reply)
end
if redis.call('TYPE', requests).ok ~= 'stream' then
    return { 0, length(dead) }
end

local oldest_needed, ours
for _, info in ipairs(redis.call('XINFO', 'GROUPS', requests)) do
    info = fields(info)
    ours = info.name == group and info or ours
    oldest_needed = earlier(oldest_needed, successor(info['last-delivered-id']))
    if info.pending > 0 then
        oldest_needed = earlier(oldest_needed, redis.call('XPENDING', requests, info.name)[2])
    end
end
if not ours then
    return { length(requests), length(dead) }
end

local parked = 0
for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', requests, group)) do
    consumer = fields(consumer)
    parked = consumer.name == PARKED and consumer.pending or parked
    if consumer.pending == 0 and consumer.idle > lease_ms and consumer.name ~= me then
        redis.call('XGROUP', 'DELCONSUMER', requests, group, consumer.name)
    end
end
redis.call('XTRIM', requests, 'MINID', oldest_needed)
return { unread(ours) + parked, length(dead) }
