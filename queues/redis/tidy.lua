-- Removes finished requests, old replies, and consumers that are gone.
--
-- Arguments: the lease, and the id below which replies have outlived their lifetime.
local lease_ms, oldest_reply = tonumber(ARGV[3]), ARGV[4]

local function successor(id)
    local ms, sequence = id:match('(%d+)-(%d+)')
    return #sequence < 14 and ms .. '-' .. (sequence + 1) or id
end

local function earlier(a, b)
    return (not a or is_before(b, a)) and b or a
end

if redis.call('TYPE', replies).ok == 'stream' then
    redis.call('XTRIM', replies, 'MINID', oldest_reply)
end
if redis.call('TYPE', requests).ok ~= 'stream' then
    return 0
end

local oldest_needed, has_our_group
for _, info in ipairs(redis.call('XINFO', 'GROUPS', requests)) do
    info = fields(info)
    has_our_group = has_our_group or info.name == group
    oldest_needed = earlier(oldest_needed, successor(info['last-delivered-id']))
    if info.pending > 0 then
        oldest_needed = earlier(oldest_needed, redis.call('XPENDING', requests, info.name)[2])
    end
end
if not has_our_group then
    return 0
end

for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', requests, group)) do
    consumer = fields(consumer)
    if consumer.pending == 0 and consumer.idle > lease_ms and consumer.name ~= me then
        redis.call('XGROUP', 'DELCONSUMER', requests, group, consumer.name)
    end
end
return redis.call('XTRIM', requests, 'MINID', oldest_needed)
