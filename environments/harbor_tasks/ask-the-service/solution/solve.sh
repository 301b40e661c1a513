#!/bin/bash
python3 -c "import urllib.request as web; web.urlretrieve('http://oracle:8000/word', '/app/word.txt')"
