title: Rules, errors and thresholds
author: The ruletask authors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [".*", _build, "**.ipynb_checkpoints"]

execute:
  # chapters/assets/book_outputs.py shows the stored outputs, and redraws the sliders.
  execute_notebooks: "off"
  stderr_output: error

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]

latex:
  latex_engine: xelatex
  use_jupyterbook_latex: false
  latex_documents:
    targetname: ruletask.tex

sphinx:
  extra_extensions: [sphinx-mathjax-offline, sphinx.ext.autodoc, sphinx.ext.napoleon]
  local_extensions:
    book_setup: chapters/assets
  recursive_update: true
  config:
    autodoc_typehints: none
    autodoc_member_order: bysource
    html_context:
      default_mode: auto
    html_static_path: [chapters/assets/static]
    html_theme_options:
      back_to_top_button: false
      navbar_persistent: []
    latex_elements:
      papersize: a4paper
      extraclassoptions: openany,oneside
      # At this scale a figure's text has the size of the page's.
      pxunit: 0.6bp
      # Left-aligned table columns that are never too narrow for a name, and code that is dark
      # enough to read, is never hyphenated and fits its line.
      preamble: |
        \setlength{\tymin}{73pt}\newcolumntype{T}{L}
        \setmonofont{FreeMono}[Extension=.otf, UprightFont=*, ItalicFont=*Oblique, BoldFont=*Bold,
          BoldItalicFont=*BoldOblique, FakeBold=1.5, HyphenChar=None]
      fvset: \fvset{fontsize=\fontsize{7.4}{9}\selectfont}
      printindex: ""
      tableofcontents: \renewcommand{\contentsname}{Contents}\sphinxtableofcontents
    latex_domain_indices: false
    latex_toplevel_sectioning: chapter
    math_numfig: false
    myst_heading_anchors: 3
    napoleon_google_docstring: false
    nb_merge_streams: true
    nb_render_markdown_format: myst
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    templates_path: [chapters/assets/templates]
    toc_object_entries_show_parents: hide
