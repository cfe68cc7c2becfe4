project:
  type: website

format:
  html:
    theme: [cosmo, styles.scss]
    toc: true
    html-math-method: mathml
    code-overflow: wrap
    include-after-body: site.html
    grid:
      sidebar-width: 230px
      body-width: 950px
      margin-width: 150px
      gutter-width: 1rem

# A cell's messages on standard error show only if it asks for that.
execute:
  warning: false

format-links: false
filters: [readme.lua]

website:
  page-navigation: true
  navbar:
    background: primary
    search: true
  # The reading order. A new notebook takes its place by its number.
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - text: Start here
        href: index.ipynb
      - section: Tutorials
        contents: tutorials/*
      - section: Reference
        contents:
          - auto: reference/*
          - large_models.ipynb
          - contributing.ipynb
      - section: Results
        contents:
          - auto: /results*.ipynb
          - auto: /benchmark*.ipynb
      - section: "1. Foundations"
        contents: core/*
      - section: "2. Recordings"
        contents: recordings/*
      - section: "3. Trials and stimuli"
        contents: data/*
      - section: "4. Data sets"
        contents: datasets/*
      - section: "5. Targets"
        contents: targets/*
      - section: "6. Losses and networks"
        contents: models/*
      - section: "7. Linear models"
        contents: linear/*
      - section: "8. Generating video"
        contents: generate/*
      - section: "9. Decoders"
        contents: decoders/*
      - section: "10. Scores and controls"
        contents: metrics/*
      - section: "11. The report"
        contents: report/*
      - section: "12. The model and its commands"
        contents: /0*.ipynb
      - section: "13. Runs"
        contents: runs/*
      - section: "14. Sweeps"
        contents: sweeps/*

metadata-files: [nbdev.yml]
