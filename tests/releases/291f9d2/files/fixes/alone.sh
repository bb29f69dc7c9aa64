echo 'alone on' >> /etc/site/alone.conf
