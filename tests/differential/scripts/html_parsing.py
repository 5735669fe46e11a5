import html
from html.parser import HTMLParser


class Links(HTMLParser):
    def handle_starttag(self, tag, attrs):
        print(tag, dict(attrs))


Links().feed('<p class=x><a href="/a?b=1&amp;c">t</a><br/>')
print(html.escape('<"é">'), html.unescape("&eacute;&#x1F642;"))
