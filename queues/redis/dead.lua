-- KEYS: dead, requests. ARGV: a verb, and then for
--   page         the two ends of a range, as for XRANGE. Returns its first entries.
--   retry, drop  ids. Returns how many of them were still there.
local dead, requests, verb = KEYS[1], KEYS[2], ARGV[1]
local PAGE_ENTRIES, PAGE_BYTES = 500, 1024 * 1024

-- One at a time, for each may be of many megabytes.
if verb == 'page' then
    local page, bytes, from = {}, 0, ARGV[2]
    while #page < PAGE_ENTRIES and bytes < PAGE_BYTES do
        local entry = redis.call('XRANGE', dead, from, ARGV[3], 'COUNT', 1)[1]
        if not entry then
            break
        end
        for _, text in ipairs(entry[2]) do
            bytes = bytes + #text
        end
        page[#page + 1], from = entry, '(' .. entry[1]
    end
    return page
end

-- Redis does not undo half a script, so make sure of being allowed to delete before adding anything.
redis.call('XDEL', dead, '0-0')

local count = 0
for i = 2, #ARGV do
    local entry = verb == 'retry' and redis.call('XRANGE', dead, ARGV[i], ARGV[i])[1]
    if entry then
        local letter = {}
        for at = 1, #entry[2], 2 do
            letter[entry[2][at]] = entry[2][at + 1]
        end
        redis.call('XADD', requests, '*', 'job_id', letter.job_id or '', 'reply_to', letter.reply_to or '',
            'envelope', letter.envelope or '')
    end
    count = count + redis.call('XDEL', dead, ARGV[i])
end
return count
