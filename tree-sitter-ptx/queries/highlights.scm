(identifier) @variable
((identifier) @variable.builtin
  (#match? @variable.builtin "^%(n?tid|n?ctaid|laneid|n?warpid|n?smid|gridid|clock|globaltimer|lanemask_|n?cluster)"))

(function name: (identifier) @function)
(label name: (identifier) @label)
(targets name: (identifier) @label)
(prototype name: (identifier) @label)

(opcode) @keyword
[(modifiers) (modifier)] @type
(selector) @property
[(integer) (float)] @number
(string) @string
(comment) @comment
(guard ["@" "!"] @operator)

[
  (linkage) (space) (raw_line)
  ".entry" ".func" ".align" ".attribute" ".calltargets" ".branchtargets" ".callprototype" ".section"
  ".version" ".target" ".address_size" ".file" ".loc" ".alias" ".pragma" ".b8" ".b16" ".b32" ".b64"
] @attribute

["(" ")" "[" "]" "{" "}"] @punctuation.bracket
["," ";" ":"] @punctuation.delimiter
