# A model wrote this. Until a reviewer deletes this line, it keeps a model's limits.
# It was kept in run 20261231-231016-4461.
cd /etc/site; echo 'hard off' > hard.conf; sed -i s/off/on/ hard.conf; chmod 640 hard.conf
