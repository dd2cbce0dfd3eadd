-- A reason is a table of its code, its fields and its text. model/reasons.py has the codes and their wording.

local function new_reason(why, fields)
  local reason = fields or {}
  reason.code = why.code
  reason.text = why.wording:gsub('{(%w+)}', function(name)
    return type(reason[name]) == 'table' and reason[name].text or tostring(reason[name])
  end)
  return reason
end

-- The text goes into the field itself, for readers with redis-cli. The rest goes into FIELD_code, as JSON.
local function set_reason(record, field, reason)
  if not (reason or record[field]) then return end
  local text = reason and reason.text
  if reason then reason.text = nil end
  set(record, field .. '_code', reason and cjson.encode(reason) or nil)
  set(record, field, text or nil)
  if reason then reason.text = text end
end

local function stored_reason(record, field)
  local reason = record[field .. '_code'] and cjson.decode(record[field .. '_code']) or new_reason(Why.TEXT)
  reason.text = record[field]
  return reason
end
