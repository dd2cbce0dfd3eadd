"""Text that would be markup in a page, a chart's label or a terminal."""

NAME = '"><img src=x onerror=alert(1)>[/b] $\\x$ ../&'
MARKUP = "</pre><script>alert(2)</script><b id=bold>[red]&amp;[/blue]{{ 7*7 }}"
