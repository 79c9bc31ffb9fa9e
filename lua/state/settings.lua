-- A rule as its settings: text by name, in the words of a rules file. Two rules with the same
-- settings are one version. Any field of a rule is a setting, unless it is named here.
local NOT_SETTINGS = {
  ask_every = true, answers_last = true, signed = true, carried = true, mapped = true, keyless = true,
}

local function sorted_names(...)
  local names, seen = {}, {}
  for _, map in ipairs({ ... }) do
    for name in pairs(map) do
      if not seen[name] then names[#names + 1], seen[name] = name, true end
    end
  end
  table.sort(names)
  return names
end

local UNITS = { { 86400000, "d" }, { 3600000, "h" }, { 60000, "min" }, { 1000, "s" }, { 1, "ms" } }

-- Milliseconds as a count of the largest unit that divides them.
local function in_units(time)
  for _, unit in ipairs(UNITS) do
    if time % unit[1] == 0 then return time / unit[1], unit[2] end
  end
  return time, "ms"
end

local function text(value)
  if type(value) ~= "table" then return tostring(value) end
  if value.count and value.period then
    local count, unit = in_units(value.period)
    return string.format("%s/%s%s (burst %s)", value.count, count == 1 and "" or count, unit, tostring(value.burst))
  end
  local parts = {}
  for i, name in ipairs(sorted_names(value)) do
    parts[i] = (type(name) == "string" and name .. " " or "") .. text(value[name])
  end
  return table.concat(parts, " and ")
end

-- What is false or empty is left out, so that a release that lacks a field agrees with one that does not use it.
local function add(settings, prefix, rule)
  for field, value in pairs(rule) do
    if field == "keys" then
      add(settings, "key_", value)
    elseif value and not NOT_SETTINGS[field] and text(value) ~= "" then
      settings[prefix .. field] = value == -1 and "unlimited" or text(value)
    end
  end
  local function take(field)
    local value = settings[prefix .. field]
    settings[prefix .. field] = nil
    return value
  end
  local until_answered, rates = take("until_answered"), { take("rate") }
  settings[prefix .. "limit_until_answered"] = not rule.carried and until_answered or nil
  if take("dynamic") then settings[prefix .. "limit"] = "function" end
  rates[#rates + 1] = take("more_rates")
  rates[#rates + 1] = take("rate_with") and "function"
  settings[prefix .. "rate"] = rates[1] and table.concat(rates, " and ")
end

local function of(rule, mapping)
  local settings, unique = {}, rule.unique or {}
  add(settings, "", rule)
  settings.max_wait = rule.max_wait and table.concat({ in_units(rule.max_wait) })
  settings.defer_mapping = mapping and "#" .. redis.sha1hex(text(mapping)):sub(1, 8) or nil
  settings.overflow, settings.discard = settings.discard and "discard", nil
  settings.key_weight, settings.weight_with = settings.weight_with and "function", nil
  for _, field in ipairs({ "priority", "cost", "unique" }) do settings[field] = settings[field] and "per job" end
  settings.unique_while_running = unique.while_running and "true" or nil
  settings.keep_newest = unique.keep_newest and "true" or nil
  return settings
end

local function digest(settings)
  return redis.sha1hex(text(settings)):sub(1, 16)
end

-- Such as "limit from 2 to 8, window from none to 10".
local function difference(before, after)
  local parts = {}
  for _, name in ipairs(sorted_names(before, after)) do
    if before[name] ~= after[name] then
      parts[#parts + 1] = string.format("%s from %s to %s", name, before[name] or "none", after[name] or "none")
    end
  end
  return table.concat(parts, ", ")
end

return { of = of, digest = digest, difference = difference }
