-- One request on one key. The answer is 1 if a write was applied, and otherwise what the key
-- holds, with its mark, or nil.
--
-- There is no shebang line, since a script with one is refused outright on a full server, or else
-- is allowed to fill it further.
local key = KEYS[1]
local action, mark, channel, value, ttl, start, notice = unpack(ARGV)

-- Through a proxy the caller cannot know which node this is.
if mark == '' then
  local info = redis.call('INFO', 'server', 'replication')
  if not info:find('\nrole:master', 1, true) then
    return redis.error_reply('READONLY the node behind the proxy is a replica')
  end
  local function id(label)
    local _, last = info:find(label, 1, true)
    return info:match('^%x+', last + 1)
  end
  local run_id = id('\nrun_id:')
  mark = redis.sha1hex(run_id .. id('\nmaster_replid:')):sub(1, 16):gsub('..', function(hex)
    return string.char(tonumber(hex, 16))
  end)
  channel = 'seawall:' .. run_id
  value = mark .. value
end

if action == 'delete' then
  redis.call('DEL', key)
else
  if action ~= 'always' then
    local wanted = mark .. start
    local head = redis.pcall('GETRANGE', key, 0, #wanted - 1)
    if type(head) == 'table' then
      if not head.err:find('WRONGTYPE', 1, true) then
        return head
      end
      head = ''
    end
    local held = head:sub(1, #mark) == mark
    if not (action == 'missing' and not held or action == 'starts' and head == wanted) then
      return held and redis.call('GET', key)
    end
  end
  if ttl == '' then
    redis.call('SET', key, value)
  else
    redis.call('SET', key, value, 'PX', ttl)
  end
end

if notice then
  redis.call('PUBLISH', channel, notice)
end
return 1
