// The page, as two strings. Its data goes between them.

    .section .rodata
    .globl cuguard_page_head, cuguard_page_tail
    .hidden cuguard_page_head, cuguard_page_tail

cuguard_page_head:
    .incbin "tools/report/page/page.html"
    .ascii "<style>\n"
    .incbin "tools/report/page/page.css"
    .asciz "</style>\n<script id=\"data\" type=\"application/json\">"

cuguard_page_tail:
    .ascii "</script>\n<script>\n"
    .incbin "tools/report/page/charts.js"
    .incbin "tools/report/page/page.js"
    .ascii "</script>\n<!-- The next script is plotly.js.\n\n"
    .incbin "tools/report/page/plotly.LICENSE"
    .ascii "-->\n<script>\n"
    .incbin "plotly.min.js"
    .asciz "\n</script>\n"

    .section .note.GNU-stack, "", %progbits
