-- KEYS: the board. ARGV: the most entries to look at. Returns the posts that still hold, one to a line.
local time = redis.call('TIME')
local now_ms = time[1] * 1000 + time[2] / 1000
local posts = {}
for _, entry in ipairs(redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', ARGV[1])) do
    if string.match(entry[1], '%d+') + (tonumber(entry[2][2]) or 0) > now_ms then
        posts[#posts + 1] = entry[2][4]
    end
end
return table.concat(posts, '\n')
