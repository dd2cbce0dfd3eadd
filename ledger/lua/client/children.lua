-- Reads the jobs that run after others. Each request has a parent's id, and the place in its list to start from.
-- It returns each child's parent, id and state and whether it is `outgrown`, and the requests that are left.
-- With `follows`, it also goes some steps down a chain of only children. Those rows end with true.

local CHAIN_STEPS = 32

local most, children, left = 2000, {}, {}
for _, wanted in ipairs(request.parents) do
  local id, from = unpack(wanted)
  local entries = most > 0 and call('LRANGE', children_key(id), from, from + most - 1) or {}
  if #entries >= most then left[#left + 1] = {id, from + #entries} end
  most = most - #entries
  for _, entry in ipairs(entries) do
    local child = linked_child(entry)
    if child then children[#children + 1] = {id, child._id, child.state, child.outgrown ~= nil} end
    for _ = 1, child and request.follows and #entries == 1 and CHAIN_STEPS or 0 do
      local parent, first_two = child._id, call('LRANGE', children_key(child._id), 0, 1)
      child = #first_two == 1 and linked_child(first_two[1])
      if not child then break end
      children[#children + 1] = {parent, child._id, child.state, child.outgrown ~= nil, true}
    end
  end
end
return cmsgpack.pack({children, left})
