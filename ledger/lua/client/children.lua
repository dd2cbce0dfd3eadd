-- Reads the jobs that run after others. Each request has a parent's id, and the place in its list to start from.
-- It returns each child's parent, id and state and whether it is `outgrown`, and the requests that are left.

local most, children, left = 2000, {}, {}
for _, wanted in ipairs(request.parents) do
  local id, from = unpack(wanted)
  local entries = most > 0 and call('LRANGE', children_key(id), from, from + most - 1) or {}
  if #entries >= most then left[#left + 1] = {id, from + #entries} end
  most = most - #entries
  for _, entry in ipairs(entries) do
    local child = linked_child(entry)
    if child then children[#children + 1] = {id, child._id, child.state, child.outgrown ~= nil} end
  end
end
return cmsgpack.pack({children, left})
