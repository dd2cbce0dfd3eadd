-- Sets fields of a site's record, such as its health and the reasons of its last plan.

local site = site_record(request.site)
if request.unless_retried and site.retried ~= request.unless_retried.since then return cmsgpack.pack(false) end
if site.trouble and request.fields.trouble == false then set(site, 'reached_again', now_stamp) end
set_all(site, request.fields)
if request.event then event('site ' .. site.health, site._id, site.error) end
return finish(true)
