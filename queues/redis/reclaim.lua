-- Takes the entries that XREADGROUP will not deliver again: those handed back, and those whose lease ran out.
--
-- Arguments: the lease; the longest gap between two runs that is not an outage; the `now` and `steady_since`
-- of the last run; how many entries and bytes to take; 1 to take those handed back, or 0; and the ids that
-- the worker holds.
-- Returns: now, steady_since, whether more is waiting, how many entries had been deleted while pending, and
-- a list of {id, fields, delivery count}.
local lease_ms, gap_ms = tonumber(ARGV[3]), tonumber(ARGV[4])
local last_run, steady_since = tonumber(ARGV[5]), tonumber(ARGV[6])
local room, bytes = tonumber(ARGV[7]), tonumber(ARGV[8])
local wants_parked = ARGV[9] == '1'
local FIRST_HELD = 10

-- After an outage, or a jump of the clock, every lease looks expired. Their owners get a lease's time to renew.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if math.abs(now - last_run) > gap_ms then
    steady_since = now
end

local taken, more, deleted = {}, 0, 0

local function take(id, owner, count)
    if #taken >= room or bytes <= 0 then
        more = 1
        return
    end
    local entry = redis.call('XCLAIM', requests, group, me, 0, id, 'RETRYCOUNT', count)[1]
    if not entry then
        redis.call('XACK', requests, group, id)
        deleted = deleted + 1
        return
    end
    if owner ~= PARKED then
        redis.call('SADD', losses_of(owner), id)
        redis.call('PEXPIRE', losses_of(owner), MEMORY_MS)
    end
    for _, text in ipairs(entry[2]) do
        bytes = bytes - #text
    end
    taken[#taken + 1] = { id, entry[2], count }
end

local summary = open_group()
if summary[1] > 0 then
    -- An entry of ours that the worker does not hold was delivered in a reply that never arrived.
    local held = {}
    for i = FIRST_HELD, #ARGV do
        held[ARGV[i]] = true
    end
    park_all_but(held)

    for _, entry in ipairs(redis.call('XPENDING', requests, group, '-', '+', wants_parked and room + 1 or 0, PARKED)) do
        take(entry[1], PARKED, entry[4])
    end
    if more == 0 and now - steady_since >= lease_ms then
        for _, consumer in ipairs(summary[4]) do
            local owner = consumer[1]
            if owner ~= me and owner ~= PARKED then
                local expired = redis.call('XPENDING', requests, group, 'IDLE', ARGV[3], '-', '+', room + 1, owner)
                for _, entry in ipairs(expired) do
                    take(entry[1], owner, entry[4])
                end
            end
        end
    end
end
return { now, steady_since, more, deleted, taken }
