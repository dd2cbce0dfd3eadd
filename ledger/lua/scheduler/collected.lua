-- Says that the site's outputs are not being copied just now, so no stopped run can still write any.
end_stops(stage_out_holder(request.site), {})
return finish(true)
