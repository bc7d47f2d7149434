-- What every script starts with. A script's own arguments begin at ARGV[3].
local requests, replies, dead, receipt = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local group, me = ARGV[1], ARGV[2]

local PARKED = 'handed-back' -- the consumer whose entries anyone may take at once
local MEMORY_MS = '86400000' -- how long a worker may be away and still learn what became of its jobs
local ALL = '1000000000'

-- The set of the entries that were taken away from a consumer.
local function losses_of(consumer)
    return requests .. ':lost:' .. consumer
end

-- Turns a list of names and values into a table.
local function fields(list)
    local map = {}
    for i = 1, #list, 2 do
        map[list[i]] = list[i + 1]
    end
    return map
end

-- The parts of an id can be too large for Lua's numbers, so they are compared as digits.
local function is_before(a, b)
    local a_ms, a_sequence = a:match('(%d+)-(%d+)')
    local b_ms, b_sequence = b:match('(%d+)-(%d+)')
    if a_ms == b_ms then
        a_ms, b_ms = a_sequence, b_sequence
    end
    return #a_ms < #b_ms or (#a_ms == #b_ms and a_ms < b_ms)
end

-- Hands back each entry of ours that is not in the set `held`. JUSTID keeps its delivery count.
local function park_all_but(held)
    for _, entry in ipairs(redis.call('XPENDING', requests, group, '-', '+', ALL, me)) do
        if not held[entry[1]] then
            redis.call('XCLAIM', requests, group, PARKED, 0, entry[1], 'JUSTID')
        end
    end
end

-- Returns XPENDING's summary. A group that is missing is made, to start at the oldest request.
local function open_group()
    local summary = redis.pcall('XPENDING', requests, group)
    if not summary.err then
        return summary
    end
    redis.call('XGROUP', 'CREATE', requests, group, '0', 'MKSTREAM')
    return redis.call('XPENDING', requests, group)
end

