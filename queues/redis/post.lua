-- KEYS: the board, the id of this worker's entry there. ARGV: its post (empty for none), milliseconds for which
-- that holds, milliseconds after which any post is stale.
local earlier = redis.call('GET', KEYS[2])
if earlier then
    redis.call('XDEL', KEYS[1], earlier)
end
if ARGV[1] == '' then
    if redis.call('XLEN', KEYS[1]) == 0 then
        redis.call('DEL', KEYS[1])
    end
    return redis.call('DEL', KEYS[2])
end
local id = redis.call('XADD', KEYS[1], '*', 'life', ARGV[2], 'post', ARGV[1])
redis.call('XTRIM', KEYS[1], 'MINID', string.format('%.0f', string.match(id, '%d+') - ARGV[3]))
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return redis.call('SET', KEYS[2], id, 'PX', ARGV[3])
