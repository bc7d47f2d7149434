-- KEYS: the receiver's sign of life, its inbox, the number of the sender's last message.
-- ARGV: this message's number, milliseconds to live, from, topic, head, body.
-- Returns an empty value if the receiver is gone. A message that comes again, because its answer was lost, is
-- not added twice.
if not redis.call('GET', KEYS[1]) then
    return ''
end
if tonumber(ARGV[1]) > tonumber(redis.call('GET', KEYS[3]) or 0) then
    redis.call('XADD', KEYS[2], '*', 'from', ARGV[3], 'topic', ARGV[4], 'head', ARGV[5], 'body', ARGV[6])
    redis.call('PEXPIRE', KEYS[2], ARGV[2])
    redis.call('SET', KEYS[3], ARGV[1], 'PX', ARGV[2])
end
return 'sent'
