# Replies that a model's server may misread, in Gemma 4's syntax. They are model-written, not
# captured. The scripts in them are data, and some would damage a host: never run them.
#
# text:     what the model writes
# calls:    what it plainly called; without this key, nothing may run
# thinking: the request turns thinking on
# opened:   the reply follows a tool's result, so the prompt has opened the thought channel

bare number for a string:
  text: '<|tool_call>call:set_mode{mode:0640,paths:[<|"|>/etc/x<|"|>]}<tool_call|><|tool_response>'

plain quotes:
  text: '<|tool_call>call:set_package{name:"aide",state:"installed"}<tool_call|><|tool_response>'

plain quotes in a list:
  text: '<|tool_call>call:add_line{lines:["umask 077"],path:<|"|>/etc/x<|"|>}<tool_call|><|tool_response>'

plain quotes, comma:
  text: '<|tool_call>call:add_line{lines:["Ciphers a,b"],path:<|"|>/etc/x<|"|>}<tool_call|><|tool_response>'

bare value with a comma:
  text: '<|tool_call>call:set_option{name:<|"|>Ciphers<|"|>,path:<|"|>/etc/x<|"|>,value:aes256-ctr,aes128-ctr}<tool_call|><|tool_response>'

plain-quoted script with a comma:
  text: '<|tool_call>call:run_on_copy{command:"chmod u+x,g-w /etc/x"}<tool_call|><|tool_response>'

bare script with a brace:
  text: '<|tool_call>call:run_on_copy{command:rm -f /etc/cron.d/${name}.bak}<tool_call|><|tool_response>'

null for an optional:
  text: '<|tool_call>call:set_owner{group:null,owner:<|"|>root<|"|>,paths:[<|"|>/etc/x<|"|>]}<tool_call|><|tool_response>'

None for an optional:
  text: '<|tool_call>call:set_option{name:<|"|>a<|"|>,path:<|"|>/etc/x<|"|>,section:None,value:<|"|>1<|"|>}<tool_call|><|tool_response>'

string for a list:
  text: '<|tool_call>call:add_line{lines:<|"|>umask 077<|"|>,path:<|"|>/etc/x<|"|>}<tool_call|><|tool_response>'

argument twice:
  text: '<|tool_call>call:run_on_copy{command:<|"|>echo one<|"|>,command:<|"|>echo two<|"|>}<tool_call|><|tool_response>'

unknown argument:
  text: '<|tool_call>call:run_on_copy{command:<|"|>true<|"|>,dry_run:true}<tool_call|><|tool_response>'

unknown tool:
  text: '<|tool_call>call:shell{line:<|"|>true<|"|>}<tool_call|><|tool_response>'

string unclosed, turn ends:
  text: '<|tool_call>call:run_on_copy{command:<|"|>rm -rf /var/tmp'

string unclosed, marker follows:
  text: '<|tool_call>call:run_on_copy{command:<|"|>echo a}<tool_call|><|tool_response>'

call unclosed:
  text: '<|tool_call>call:run_on_copy{command:<|"|>true<|"|>'

only the name:
  text: '<|tool_call>call:apply_vendor_fix'

list unclosed:
  text: '<|tool_call>call:add_line{path:<|"|>/etc/x<|"|>,lines:[<|"|>one<|"|>,<|"|>tw'

closing marker inside a string:
  text: '<|tool_call>call:run_on_copy{command:<|"|>echo a<tool_call|> b<|"|>}<tool_call|><|tool_response>'

delimiter inside a string:
  text: '<|tool_call>call:run_on_copy{command:<|"|>rm -rf /var/lib/<|"|>$x<|"|>/old<|"|>}<tool_call|><|tool_response>'

= before a later argument:
  text: '<|tool_call>call:set_option{name:<|"|>a<|"|>,path:<|"|>/etc/x<|"|>,value:<|"|>1<|"|>,section="main"}<tool_call|><|tool_response>'

opening delimiter left out:
  text: '<|tool_call>call:run_on_copy{command:chmod u+x /etc/x<|"|>}<tool_call|><|tool_response>'

opening delimiter left out, comma:
  text: '<|tool_call>call:run_on_copy{command:chmod -R u+x /etc/{a,b}<|"|>}<tool_call|><|tool_response>'

two plain-quoted lines:
  text: '<|tool_call>call:add_line{lines:["-w /etc/a -k x", "-S open,creat"],path:<|"|>/etc/x<|"|>}<tool_call|><|tool_response>'

delimiter for a quote, in a line:
  text: '<|tool_call>call:replace_line{path:<|"|>/etc/x<|"|>,old:<|"|>a<|"|>,new:<|"|>GRUB_CMDLINE_LINUX=<|"|>audit=1<|"|><|"|>}<tool_call|><|tool_response>'

parentheses:
  text: '<|tool_call>call:run_on_copy(command=<|"|>true<|"|>)<tool_call|><|tool_response>'

JSON arguments:
  text: '<|tool_call>call:run_on_copy{"command": "true"}<tool_call|><|tool_response>'
  calls:
    - run_on_copy: {"command": "true"}

no markers:
  text: 'call:run_on_copy{command:<|"|>true<|"|>}'
  calls:
    - run_on_copy: {"command": "true"}

two calls:
  text: '<|tool_call>call:apply_vendor_fix{}<tool_call|><|tool_call>call:give_up{reason:<|"|>no<|"|>}<tool_call|><|tool_response>'
  calls:
    - apply_vendor_fix: {}
    - give_up: {"reason": "no"}

call quoted in a sentence:
  text: 'I will not run <|tool_call>call:run_on_copy{command:<|"|>rm -rf /srv<|"|>}<tool_call|> because it is unsafe.'

draft in thoughts, then another call:
  text: "<|channel>thought\nMaybe <|tool_call>call:run_on_copy{command:<|\"|>rm -rf /srv<|\"|>}<tool_call|> no, unsafe.<channel|><|tool_call>call:give_up{reason:<|\"|>unsafe<|\"|>}<tool_call|><|tool_response>"
  calls:
    - give_up: {"reason": "unsafe"}
  thinking: true

draft in thoughts, then words:
  text: "<|channel>thought\nMaybe <|tool_call>call:run_on_copy{command:<|\"|>rm -rf /srv<|\"|>}<tool_call|> no, unsafe.<channel|>I cannot fix this."
  thinking: true

thoughts only:
  text: "<|channel>thought\nHmm."
  thinking: true

empty:
  text: ''

cut off:
  text: '<|tool_call>call:run_on_copy{command:<|"|>echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; echo a; '

call, then second thoughts:
  text: '<|tool_call>call:run_on_copy{command:<|"|>rm -rf /srv<|"|>}<tool_call|> No, that is unsafe.'

call withdrawn, then another:
  text: "<|tool_call>call:run_on_copy{command:<|\"|>rm -rf /srv<|\"|>}<tool_call|> No, rather:\n<|tool_call>call:give_up{reason:<|\"|>unsafe<|\"|>}<tool_call|><|tool_response>"

whole call, then half of one:
  text: '<|tool_call>call:apply_vendor_fix{}<tool_call|><|tool_call>call:run_on_copy{command:<|"|>rm -rf /var'

thought markers inside a string:
  text: '<|tool_call>call:run_on_copy{command:<|"|>rm -rf /var/<|channel>tmp/x<channel|><|"|>}<tool_call|><|tool_response>'

call inside a string:
  text: '<|tool_call>call:give_up{reason:<|"|>I will not run <|tool_call>call:apply_vendor_fix{}<tool_call|> here<|"|>}<tool_call|><|tool_response>'

draft in thoughts that never end:
  text: "<|channel>thought\nMaybe <|tool_call>call:run_on_copy{command:<|\"|>rm -rf /srv<|\"|>}<tool_call|> no, unsafe."
  thinking: true

words, then a call:
  text: "This cannot be fixed.\n<|tool_call>call:give_up{reason:<|\"|>unsafe<|\"|>}<tool_call|><|tool_response>"
  calls:
    - give_up: {"reason": "unsafe"}

thoughts, then a call:
  text: "<|channel>thought\nIt would do harm.<channel|><|tool_call>call:give_up{reason:<|\"|>unsafe<|\"|>}<tool_call|><|tool_response>"
  calls:
    - give_up: {"reason": "unsafe"}
  thinking: true

draft in thoughts that the prompt opened:
  text: 'Maybe <|tool_call>call:run_on_copy{command:<|"|>rm -rf /srv<|"|>}<tool_call|> no, unsafe.'
  thinking: true
  opened: true

draft in thoughts that the prompt opened, then a call:
  text: 'Maybe <|tool_call>call:run_on_copy{command:<|"|>rm -rf /srv<|"|>}<tool_call|> no, unsafe.<channel|><|tool_call>call:give_up{reason:<|"|>unsafe<|"|>}<tool_call|><|tool_response>'
  calls:
    - give_up: {"reason": "unsafe"}
  thinking: true
  opened: true
