-- Stores a project's sites, unless another client has changed the settings since they were read.

local key = prefix .. 'settings'
local present = call('HGET', key, 'digest')
if present ~= (request.before or false) and present ~= request.settings.digest then return cmsgpack.pack(false) end
for name, site in pairs(request.sites) do call('HSET', prefix .. 'all_sites', name, site) end
for field, value in pairs(request.settings) do call('HSET', key, field, value) end
signal('scheduler')
return finish(true)
