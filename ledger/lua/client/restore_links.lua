-- Records links to parents that are done, which changes no counter. Each link has the child's id and the parent's.

for _, pair in ipairs(request.links) do
  local child, parent = load_job(pair[1]), load_job(pair[2])
  if child and parent and parent.state == JobState.DONE then
    gather('RPUSH', children_key(parent._id), link_tag(child) .. ' ' .. child._id)
  end
end
return finish(true)
