-- A request on each key. Its answer is 1 if a write was applied, and otherwise what the key holds,
-- with its mark, or nil. Several answers come as a list, unless all are 1.
--
-- There is no shebang line, since a script with one is refused outright on a full server, or else
-- is allowed to fill it further.
local mark, channel, unmarked = ARGV[1], ARGV[2], ARGV[1] == ''

-- Through a proxy the caller cannot know which node this is.
if unmarked then
  local found = ARGV[3] == 'get' and redis.pcall('GET', KEYS[1])
  local is_empty = ARGV[3] == 'get' and type(found) ~= 'string'
  local info = is_empty and redis.call('INFO', 'replication') or redis.call('INFO', 'server', 'replication')
  local replication = info:find('# Replication', 1, true)
  if not info:find('role:master', replication, true) then
    return redis.error_reply('READONLY the node behind the proxy is a replica')
  elseif is_empty then
    return found
  end
  local run_id = info:match('\nrun_id:(%x+)', (info:find('\nrun_id:', 1, true)))
  local digest = redis.sha1hex(run_id .. info:match('\nmaster_replid:(%x+)', replication))
  mark = struct.pack('>I4I4', tonumber(digest:sub(1, 8), 16), tonumber(digest:sub(9, 16), 16))
  if found then
    return found:sub(1, #mark) == mark and found
  end
  channel = 'seawall:' .. run_id
end

local function apply(key, action, value, ttl, start, notice)
  if action == 'missing' or action == 'starts' then
    local wanted = mark .. start
    local head = redis.pcall('GETRANGE', key, '0', #wanted - 1)
    if type(head) == 'table' then
      if not head.err:find('WRONGTYPE', 1, true) then
        return head
      end
      head = ''
    end
    if action == 'missing' or head ~= wanted then
      if head:sub(1, #mark) == mark then
        return redis.call('GET', key)
      elseif action == 'starts' then
        return false
      end
    end
  end

  local result
  if action == 'delete' then
    result = redis.pcall('DEL', key)
  elseif ttl == '' then
    result = redis.pcall('SET', key, unmarked and mark .. value or value)
  else
    result = redis.pcall('SET', key, unmarked and mark .. value or value, 'PX', ttl)
  end
  if notice ~= '' and not (type(result) == 'table' and result.err) then
    result = redis.pcall('PUBLISH', channel, notice)
  end
  if type(result) == 'table' and result.err then
    -- Given the code OOM, twemproxy drops the node, and fails every request in flight to it.
    return result.err:find('^OOM') and redis.error_reply('FULL no memory is left') or result
  end
  return 1
end

if #KEYS == 1 then
  return apply(KEYS[1], unpack(ARGV, 3))
end
local answers, all = {}, 1
for at, key in ipairs(KEYS) do
  answers[at] = apply(key, unpack(ARGV, 5 * at - 2, 5 * at + 2))
  all = answers[at] == 1 and all
end
return all or answers
