format: 1
waivers:
  - rule: rough
    reason: "It stops the app, see ticket #4711"
    approver: ISSO
    expires: 2099-06-30
