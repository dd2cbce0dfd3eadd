-- Sets fields of a site's record: its health, and the reasons of its last plan.

local site = site_record(request.site)
if site.trouble and request.fields.trouble == false then set(site, 'reached_again', stamp(now)) end
for field, value in pairs(request.fields) do set(site, field, value or nil) end
if request.event then event('site ' .. site.health, site._id, site.error) end
return finish(true)
