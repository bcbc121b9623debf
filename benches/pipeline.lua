-- Makes wrk send several requests in each write: wrk -s pipeline.lua URL -- DEPTH. The default depth is 16.

local batch

function init(args)
  batch = wrk.format():rep(tonumber(args[1] or 16))
end

function request()
  return batch
end
