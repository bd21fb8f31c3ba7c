// PTX, from ISA 1.x onwards.
//
// The grammar is open: it knows no opcode, modifier or type by name, so new instructions parse unchanged.
// Any statement may stand anywhere, so that a fragment cut at a `;` parses by itself.

const list1 = (rule) => seq(rule, repeat(seq(',', rule)));
const list = (rule) => optional(list1(rule));

const WORD = '\\.[A-Za-z0-9_]+(::[A-Za-z0-9_]+)*';

// Loosest first, as in C.
const BINARY = [
  ['||'], ['&&'], ['|'], ['^'], ['&'], ['==', '!='], ['<', '>', '<=', '>='], ['<<', '>>'], ['+', '-'], ['*', '/', '%'],
];
const UNARY = BINARY.length + 2;

module.exports = grammar({
  name: 'ptx',

  extras: ($) => [/\s/, $.comment],

  inline: ($) => [$._statement, $._operand, $._expression],

  rules: {
    source_file: ($) => repeat($._statement),

    _statement: ($) => choice(
      $.instruction, $.label, $.block, $.function, $.declaration, $.targets, $.prototype, $.section, $.directive,
    ),

    block: ($) => seq('{', repeat($._statement), '}'),

    label: ($) => seq(field('name', $.identifier), ':'),

    instruction: ($) => seq(
      optional($.guard),
      alias($.identifier, $.opcode),
      optional(seq($.modifiers, repeat($.modifiers))),
      list($._operand),
      ';',
    ),

    guard: ($) => seq('@', optional('!'), $.identifier),

    function: ($) => prec.right(seq(
      repeat($._prefix),
      choice('.entry', '.func'),
      repeat($.attribute),
      optional(field('results', $.parameters)),
      field('name', $.identifier),
      optional(field('parameters', $.parameters)),
      repeat(choice($.tuning, alias($._pragma, $.tuning))),
      optional(choice(';', field('body', $.block))),
    )),

    parameters: ($) => seq('(', list(choice($.parameter, '...')), ')'),

    parameter: ($) => seq($.space, repeat($._qualifier), $.declarator),

    tuning: ($) => prec.right(seq($.modifier, list(choice($.integer, $.string)))),

    declaration: ($) => seq(repeat($._prefix), $.space, repeat($._qualifier), list1($.declarator), ';'),

    _prefix: ($) => choice($.linkage, $.alignment),

    _qualifier: ($) => choice($.alignment, $.attribute, $.modifier),

    linkage: (_) => choice('.visible', '.extern', '.weak', '.common'),

    space: (_) => choice('.reg', '.sreg', '.const', '.global', '.local', '.param', '.shared', '.tex', '.surf', /\.const\[\d+\]/),

    alignment: ($) => seq('.align', $.integer),

    attribute: ($) => seq('.attribute', '(', list1(seq($.modifier, optional($.list))), ')'),

    declarator: ($) => seq(
      field('name', $.identifier),
      optional($.count),
      repeat($.dimension),
      optional(seq('=', field('value', $._operand))),
    ),

    count: ($) => seq('<', $.integer, '>'),

    dimension: ($) => seq('[', optional($._expression), ']'),

    targets: ($) => seq(field('name', $.identifier), ':', choice('.calltargets', '.branchtargets'), list1($._expression), ';'),

    prototype: ($) => seq(
      field('name', $.identifier),
      ':',
      '.callprototype',
      optional(field('results', $.parameters)),
      $.identifier,
      optional(field('parameters', $.parameters)),
      repeat($.tuning),
      ';',
    ),

    section: ($) => prec.right(seq('.section', $.modifier, optional(seq(',', $.string)), optional(field('body', $.block)))),

    directive: ($) => choice(
      seq('.version', $.float),
      seq('.target', list1($.identifier)),
      seq('.address_size', $.integer),
      seq('.file', $.integer, repeat1($.string), repeat(seq(',', $.integer))),
      seq('.loc', repeat1($.integer), repeat(seq(',', $._loc_detail))),
      seq('.alias', list1($.identifier), ';'),
      seq(choice('.b8', '.b16', '.b32', '.b64'), list1($._datum)),
      $._pragma,
      $.raw_line,
    ),

    _loc_detail: ($) => seq($.identifier, choice(seq($.integer, repeat1($.integer)), $._datum)),

    _pragma: ($) => seq('.pragma', list1($.string), ';'),

    _datum: ($) => seq(
      choice($.identifier, $.modifier, seq(optional('-'), $.integer)),
      repeat(seq(choice('+', '-'), choice($.identifier, $.integer))),
    ),

    // DWARF in its old spelling, and the C preprocessor's directives.
    raw_line: (_) => token(seq(choice('@@DWARF', /#[ \t]*(include|define|undef|if|el|endif|pragma|error|file)/), /[^\r\n]*/)),

    _operand: ($) => choice($._expression, $.address, $.vector),

    address: ($) => seq('[', list1($._operand), ']', optional($.selector)),

    vector: ($) => seq('{', list(choice($._operand, $.field)), '}', optional(seq('|', $.identifier))),

    field: ($) => seq($.identifier, '=', $._expression),

    list: ($) => seq('(', list($._expression), ')'),

    _expression: ($) => choice(
      $.identifier, $.integer, $.float, $.part, $.element, $.application, $.list, $.cast, $.unary, $.binary, $.conditional,
    ),

    part: ($) => seq($.identifier, $.selector),

    element: ($) => seq($.identifier, choice(seq('[', $._expression, ']'), seq(token.immediate('<'), $.integer, '>'))),

    // `generic(x)` and the byte mask `0xFF(x)`.
    application: ($) => seq(choice($.identifier, $.integer), $.list),

    cast: ($) => prec(UNARY, seq('(', $.modifier, ')', $._expression)),

    unary: ($) => prec(UNARY, seq(choice('-', '+', '!', '~'), $._expression)),

    binary: ($) => choice(...BINARY.flatMap((operators, level) =>
      operators.map((operator) => prec.left(level + 2, seq($._expression, operator, $._expression))))),

    conditional: ($) => prec.right(1, seq($._expression, '?', $._expression, ':', $._expression)),

    // Before `identifier`, so that it wins `WARP_SZ`.
    integer: (_) => /(0[xX][0-9A-Fa-f]+|0[bB][01]+|[0-9]+)U?|WARP_SZ/,

    identifier: (_) => /[A-Za-z_$][A-Za-z0-9_$]*|%[A-Za-z0-9_$]+/,

    modifier: (_) => new RegExp(WORD),

    modifiers: (_) => new RegExp(`${WORD}(\\s*${WORD})*`),

    selector: (_) => /\.[A-Za-z][A-Za-z0-9_]*/,

    float: (_) => /0[fF][0-9A-Fa-f]{8}|0[dD][0-9A-Fa-f]{16}|([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+/,

    // PTX has no escapes.
    string: (_) => /"[^"\n]*"/,

    // The preprocessor's line markers may stand anywhere too.
    comment: (_) => token(choice(
      /\/\/[^\n]*/, /\/\*[^*]*\*+([^/*][^*]*\*+)*\//, /#[ \t]*(line[ \t]+)?[0-9][^\n]*/,
    )),
  },
});
