-- Applies a batch of changes to jobs, each only if the job is still this worker's.
--
-- Arguments: the batch's number; its lowest and highest id; how many changes it has; the lifetime of replies,
-- and the id below which they have outlived it. Then for each change a verb, an id, a delivery count, and:
--   H  hold: renew the lease
--   P  park: hand back
--   Q  hand back by adding the request anew: job_id, reply_to, envelope
--   S  settle: job_id, reply_to, result
--   D  settle with a dead letter: job_id, reply_to, result, envelope
-- Returns a letter for each change, and the error behind the last F or R:
--   +  done
--   F  done, but the reply went to `replies`, for its `reply_to` is unusable
--   R  the reply could not be stored; the lease is renewed, so retry
--   L  the job was lost to another worker
--   G  there is no entry left to park, so use Q
local batch, lowest, highest, size = ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6])
local reply_ttl_ms, oldest_reply = ARGV[7], ARGV[8]
local FIRST_CHANGE = 9
local WIDTH = { H = 3, P = 3, Q = 6, S = 6, D = 7 }

-- A batch is sent again if its answer is lost, and the first copy may even arrive second.
local last_batch, last_outcomes = (redis.call('GET', receipt) or '0 '):match('(%d+) (.*)')
if tonumber(last_batch) >= tonumber(batch) then
    return { last_outcomes, '' }
end

-- One look finds nearly all. It is bounded, for the worker may hold many other jobs within the range.
local owned = {}
for _, entry in ipairs(redis.pcall('XPENDING', requests, group, lowest, highest, 4 * size, me)) do
    owned[entry[1]] = true
end

local function is_unread_by_sole_group(id)
    local groups = redis.call('XINFO', 'GROUPS', requests)
    local only = #groups == 1 and fields(groups[1])
    return #groups == 0 or (only and only.name == group and is_before(only['last-delivered-id'], id))
end

-- Whose is an entry that the first look did not find? Besides 'owned' and 'lost', it can be:
--   'gone'    Redis was flushed, or forgot it in a restart. Nobody else can answer it, so we do.
--   'unread'  Redis forgot that it was delivered. We answer it, and delete it so that it does not run again.
local function standing_of(id)
    local pending = redis.pcall('XPENDING', requests, group, id, id, 1)[1]
    if pending then
        return pending[2] == me and 'owned' or 'lost'
    elseif redis.call('SISMEMBER', losses_of(me), id) == 1 then
        return 'lost'
    elseif not redis.pcall('XRANGE', requests, id, id)[1] then
        return 'gone'
    end
    return is_unread_by_sole_group(id) and 'unread' or 'lost'
end

local problem = ''
local reply_streams = {}

-- Returns the new entry's id, or nil.
local function add(stream, ...)
    local id = redis.pcall('XADD', stream, ...)
    if type(id) == 'string' then
        return id
    end
    problem = stream:sub(1, 120) .. ': ' .. id.err
end

local function store_reply(job_id, reply_to, result)
    local outcome = '+'
    if reply_to ~= '' and reply_to ~= replies then
        if add(reply_to, 'MINID', '~', oldest_reply, '*', 'job_id', job_id, 'result', result) then
            reply_streams[reply_to] = true
            return '+'
        end
        outcome = 'F'
    end
    return add(replies, '*', 'job_id', job_id, 'result', result) and outcome or 'R'
end

local function store_dead(job_id, reply_to, result, envelope)
    local letter = add(dead, '*', 'job_id', job_id, 'envelope', envelope, 'reply_to', reply_to, 'result', result)
    local outcome = letter and store_reply(job_id, reply_to, result) or 'R'
    if letter and outcome == 'R' then
        redis.call('XDEL', dead, letter)
    end
    return outcome
end

local outcomes, settled = {}, {}
local claims = { [me] = {}, [PARKED] = {} } -- ids, by new owner and delivery count

local function claim(owner, count, id)
    local ids = claims[owner][count] or {}
    ids[#ids + 1] = id
    claims[owner][count] = ids
end

local at = FIRST_CHANGE
for i = 1, size do
    local verb, id, count = ARGV[at], ARGV[at + 1], ARGV[at + 2]
    local standing = owned[id] and 'owned' or standing_of(id)
    local outcome = '+'

    if standing == 'lost' then
        outcome = 'L'
    elseif verb == 'P' and standing == 'gone' then
        outcome = 'G'
    elseif verb == 'Q' then
        local job_id, reply_to, envelope = unpack(ARGV, at + 3, at + 5)
        outcome = add(requests, '*', 'job_id', job_id, 'reply_to', reply_to, 'envelope', envelope) and '+' or 'R'
    elseif verb == 'S' then
        outcome = store_reply(ARGV[at + 3], ARGV[at + 4], ARGV[at + 5])
    elseif verb == 'D' then
        outcome = store_dead(ARGV[at + 3], ARGV[at + 4], ARGV[at + 5], ARGV[at + 6])
    end

    local answered = (verb == 'S' or verb == 'D') and outcome ~= 'R'
    if standing == 'owned' and answered then
        settled[#settled + 1] = id
    elseif standing == 'owned' then
        claim(verb == 'P' and PARKED or me, count, id)
    elseif standing == 'unread' and answered then
        redis.call('XDEL', requests, id)
    end
    outcomes[i] = outcome
    at = at + WIDTH[verb]
end

-- These come after the replies, because Redis holds a script to `maxmemory` only until its first write.
if #settled > 0 then
    redis.call('XACK', requests, group, unpack(settled))
end
for owner, by_count in pairs(claims) do
    for count, ids in pairs(by_count) do
        local last = #ids
        ids[last + 1], ids[last + 2], ids[last + 3] = 'RETRYCOUNT', count, 'JUSTID'
        redis.call('XCLAIM', requests, group, owner, '0', unpack(ids))
    end
end
for stream in pairs(reply_streams) do
    redis.call('PEXPIRE', stream, reply_ttl_ms)
end

-- For the same reason, a full Redis refuses the receipt only if the batch changed nothing.
outcomes = table.concat(outcomes)
redis.pcall('SET', receipt, batch .. ' ' .. outcomes, 'PX', MEMORY_MS)
return { outcomes, problem }
