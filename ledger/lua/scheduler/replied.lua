-- Drops the replies that RabbitMQ has confirmed.

for _, id in ipairs(request.ids) do
  if call('LINDEX', prefix .. 'replies', 0) == id then call('LPOP', prefix .. 'replies') end
end
return cmsgpack.pack(true)
