-- KEYS: the key. ARGV: expected, replacement, milliseconds to live, 1 if none will do as well.
-- An empty value stands for none. Returns the value that the key has afterwards.
local value = redis.call('GET', KEYS[1]) or ''
if value ~= ARGV[1] and value ~= ARGV[2] and not (value == '' and ARGV[4] == '1') then
    return value
end
if ARGV[2] ~= '' then
    redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
elseif value ~= '' then
    redis.call('DEL', KEYS[1])
end
return ARGV[2]
