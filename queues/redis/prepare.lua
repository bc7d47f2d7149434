-- Checks at start-up what would otherwise fail with jobs in hand, and makes the group.
for i, setting in ipairs({ 'requests', 'replies', 'dead' }) do
    local kind = redis.call('TYPE', KEYS[i]).ok
    if kind ~= 'stream' and kind ~= 'none' then
        local message = 'WRONGTYPE the key %s holds a %s, not a stream: delete it, or set `%s` to another name'
        return redis.error_reply(message:format(KEYS[i], kind, setting))
    end
end
open_group()

-- Redis does not undo half a script, so a user who may store a reply but not acknowledge the request would
-- store it again and again. These leave nothing behind, and fail if they are not allowed.
redis.call('XACK', requests, group, '0-0')
redis.call('XCLAIM', requests, group, me, 0, '0-0', 'JUSTID')
redis.call('XDEL', dead, '0-0')
redis.call('XRANGE', requests, '0-1', '0-1')
redis.call('XINFO', 'GROUPS', requests)
redis.call('SET', receipt, '', 'XX')
redis.call('GET', receipt)
redis.call('SADD', losses_of(me), '0-0')
redis.call('SISMEMBER', losses_of(me), '0-0')
redis.call('PEXPIRE', losses_of(me), 0)
return 1
