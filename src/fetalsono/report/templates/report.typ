#let report = json(bytes(sys.inputs.report))
#let secondary(body) = text(size: 8pt, fill: luma(85), body)
// A file's name can be longer than its column, and has no space to break at.
#let breakable(words) = {
  show regex("[!-~]{22,}"): word => word.text.clusters().chunks(8).map(part => box(part.join())).join(sym.zws)
  words
}

#set document(title: report.title, date: none)
#set text(font: ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans", "Libertinus Serif"), size: 9pt)
#set par(spacing: 0.9em)
#set page(paper: "a4", margin: (x: 16mm, y: 18mm), footer: context secondary[
  #report.facts.slice(0, calc.min(2, report.facts.len())).map(fact => fact.last()).join(", ")
  #h(1fr) #counter(page).display("1 / 1", both: true)
])

= #report.title
#secondary(report.disclaimer)

#grid(
  columns: (auto, 1fr), column-gutter: 4mm, row-gutter: 2mm,
  ..report.facts.map(((name, value)) => (text(fill: luma(85), name), value)).flatten(),
)
#for note in report.notes { par(secondary(note)) }

#for remark in report.remarks { par(remark) }

#for fetus in report.fetuses {
  heading(level: 2, if fetus.title == "" { "Results" } else { fetus.title })
  for flag in fetus.flags {
    let colour = rgb(flag.colour)
    block(width: 100%, inset: 2mm, spacing: 1.5mm, fill: luma(246), stroke: (left: 2pt + colour))[
      #text(fill: colour, strong(flag.title)) #flag.text
    ]
  }
  if fetus.rows.len() > 0 {
    show table.cell.where(y: 0): strong
    table(
      columns: (3.2fr, auto, auto, auto, 21mm, 3.4fr, 3.8fr),
      align: (left, right, right, right, left, left, left),
      stroke: (x, y) => (bottom: 0.4pt + luma(200)),
      table.header(..report.headings),
      ..fetus.rows.map(((title, value, centile, z, flag, source, note)) => (
        title, strong(value), centile, z, strong(flag), secondary(breakable(source)), secondary(breakable(note)),
      )).flatten(),
    )
  }
  for remark in fetus.remarks { par(remark) }
  grid(columns: (1fr,) * 3, gutter: 2mm, ..fetus.charts.map(chart => image(bytes(chart), width: 100%)))
}

#if report.pictures.len() > 0 [== Images]
#for picture in report.pictures { block(breakable: false, {
  // Typst has no base64, but an SVG can hold a data URI.
  let (width, height) = picture.size.map(str)
  let size = "width='" + width + "' height='" + height + "'"
  let svg = "<svg xmlns='http://www.w3.org/2000/svg' " + size + "><image " + size + " href='" + picture.uri + "'/></svg>"
  let shrink = calc.min(178mm / picture.size.first(), 108mm / picture.size.last())
  image(bytes(svg), width: shrink * picture.size.first())
  secondary(picture.caption)
}) }

== How to read this
#for rule in report.rules { par(secondary(rule)) }
