-- README.md lies one folder above the notebook that it is made from, so its links need "nbs/" in front.
local function from_top(target)
  if not quarto.doc.is_format("gfm") or target:match("^%a+:") or target:match("^#") then
    return target
  end
  return "nbs/" .. target:gsub("^/", "")
end

function Link(link)
  link.target = from_top(link.target)
  return link
end

function Image(image)
  image.src = from_top(image.src)
  return image
end
