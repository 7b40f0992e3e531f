-- Makes a document `new`, or deletes it if there is no `new`, provided that it is still `old`.
local document, old, new = KEYS[1], ARGV[1] == '1' and ARGV[2], ARGV[3]

if redis.call('GET', document) ~= old then return 0 end
if new then redis.call('SET', document, new) else redis.call('DEL', document) end
return 1
