-- Applies a batch of changes to jobs, each only if the job is still this worker's.
--
-- Arguments: the batch's number; its lowest and highest id; how many changes it has; the lifetime of replies,
-- and the id below which they have outlived it. Then for each change a verb, an id, a delivery count, and:
--   H  hold: renew the lease
--   P  park: hand back
--   Q  hand back by adding the request anew: job_id, reply_to, envelope
--   M  publish a message: job_id, reply_to, body, kind
--   S  settle: job_id, reply_to, result, follow-up; each of the last two is stored unless it is empty
--   D  settle with a dead letter: those four, and the envelope
--   B  likewise, but store no reply
-- Returns a letter for each change, and the error behind the last F or R:
--   +  done
--   F  done, but the reply went to `replies`, for its `reply_to` is unusable
--   R  it, or an earlier message of its job, could not be stored; the lease is renewed, so retry
--   L  the job was lost to another worker
--   G  there is no entry left to park, so use Q
local batch, lowest, highest, size = ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6])
local reply_ttl_ms, oldest_reply = ARGV[7], ARGV[8]
local FIRST_CHANGE = 9
local WIDTH = { H = 3, P = 3, Q = 6, M = 7, S = 7, D = 8, B = 8 }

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

local function store_reply(reply_to, ...)
    local outcome = '+'
    if reply_to ~= '' and reply_to ~= replies then
        if add(reply_to, 'MINID', '~', oldest_reply, '*', ...) then
            reply_streams[reply_to] = true
            return '+'
        end
        outcome = 'F'
    end
    return add(replies, '*', ...) and outcome or 'R'
end

local function publish(job_id, reply_to, body, kind)
    if kind == 'pending' then
        return store_reply(reply_to, 'job_id', job_id, 'result', body, 'pending', '1')
    end
    return store_reply(reply_to, 'job_id', job_id, kind, body)
end

-- Stores all of a job's dead letter, follow-up and reply, or none.
local function settle(verb, job_id, reply_to, result, follow_up, envelope)
    local outcome, letter, request = '+', nil, nil
    if envelope then
        letter = add(dead, '*', 'job_id', job_id, 'envelope', envelope, 'reply_to', reply_to, 'result', result)
        outcome = letter and '+' or 'R'
    end
    if outcome == '+' and follow_up ~= '' then
        request = add(requests, '*', 'job_id', job_id, 'envelope', follow_up)
        outcome = request and '+' or 'R'
    end
    if outcome == '+' and verb ~= 'B' and result ~= '' then
        outcome = store_reply(reply_to, 'job_id', job_id, 'result', result)
    end
    if outcome == 'R' and letter then
        redis.call('XDEL', dead, letter)
    end
    if outcome == 'R' and request then
        redis.call('XDEL', requests, request)
    end
    return outcome
end

local outcomes, settled, held_up = {}, {}, {}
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
    local settles = verb == 'S' or verb == 'D' or verb == 'B'
    local outcome = '+'

    if standing == 'lost' then
        outcome = 'L'
    elseif held_up[id] then
        outcome = 'R'
    elseif verb == 'P' and standing == 'gone' then
        outcome = 'G'
    elseif verb == 'Q' then
        local job_id, reply_to, envelope = unpack(ARGV, at + 3, at + 5)
        outcome = add(requests, '*', 'job_id', job_id, 'reply_to', reply_to, 'envelope', envelope) and '+' or 'R'
    elseif verb == 'M' then
        outcome = publish(unpack(ARGV, at + 3, at + 6))
        held_up[id] = outcome == 'R'
    elseif settles then
        outcome = settle(verb, unpack(ARGV, at + 3, at + WIDTH[verb] - 1))
    end

    local answered = settles and outcome ~= 'R'
    if standing == 'owned' and answered then
        settled[#settled + 1] = id
    elseif standing == 'owned' and verb ~= 'M' then
        claim(verb == 'P' and outcome == '+' and PARKED or me, count, id)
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
