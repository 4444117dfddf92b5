name: js
