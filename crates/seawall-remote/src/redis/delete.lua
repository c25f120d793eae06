-- Deletes the keys, and publishes notices on the channel that is the first argument.
redis.call('DEL', unpack(KEYS))
for at = 2, #ARGV do
  redis.call('PUBLISH', ARGV[1], ARGV[at])
end
return 1
