-- Removes a worker's traces, after handing back whatever its last read brought.
if not redis.pcall('XPENDING', requests, group).err then
    park_all_but({})
    redis.call('XGROUP', 'DELCONSUMER', requests, group, me)
end
return redis.call('DEL', receipt, losses_of(me))
